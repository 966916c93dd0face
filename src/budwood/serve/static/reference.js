// Draws the OpenAPI schema: each route with an example, then each record that one returns.

import { $, make } from "./dom.js";

const { info, paths, components } = await (await fetch("openapi.json")).json();
const nameOf = (reference) => reference.split("/").at(-1);
const forms = new Set();
const refusals = new Map();

// Backticks mark code.
const prose = (text = "") =>
  text.split("`").map((part, place) => (place % 2 ? make("code", {}, part) : part));

function typeOf(schema) {
  if (schema.$ref) return nameOf(schema.$ref);
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(" or ");
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" or ");
  if (schema.items) return `list of ${typeOf(schema.items)}`;
  return schema.contentMediaType || schema.format === "binary" ? "file" : schema.type;
}

const fieldsOf = ({ properties = {}, required = [] }) =>
  Object.entries(properties).map(([name, schema]) => ({ name, schema, required: required.includes(name) }));

function table(caption, fields) {
  const row = ({ name, schema, required, description = schema.description }) =>
    make(
      "tr",
      {},
      make("th", {}, name),
      make("td", {}, schema && typeOf(schema), required && make("strong", {}, "required")),
      make("td", {}, ...prose(description)),
    );
  return fields.length && make("table", {}, make("caption", {}, caption), ...fields.map(row));
}

// The schema leaves out an example's fields that are null.
function withNulls(example, schema) {
  const { properties } = components.schemas[nameOf((schema.anyOf?.[0] ?? schema).$ref)];
  return Object.fromEntries(Object.keys(properties).map((name) => [name, example[name] ?? null]));
}

const sample = (title, text) => text && make("div", {}, make("h3", {}, title), make("pre", {}, text));

const panel = (title, description, ...parts) =>
  make(
    "section",
    { className: "panel", id: title.replace(" /", "-") },
    make("h2", {}, title),
    description && make("p", {}, ...prose(description)),
    ...parts,
  );

const FILES = { "/export": "export.zip", "/pack": "task.safetensors", "/add": "task.safetensors" };

// A command with the fields that are required, or that have an example.
function curl(path, method, form, query, security) {
  const shown = (fields) => fields.filter(({ schema, required }) => required || schema.examples);
  const pair = ({ name, schema }) =>
    `${name}=${typeOf(schema).includes("file") ? `@${FILES[path] ?? "photo.jpg"}` : [schema.examples[0]].flat()[0]}`;
  const address = new URL(`.${path}`, location);
  address.search = shown(query).map(pair).join("&");
  return [
    method === "post" && !form.length ? "curl -X POST" : "curl",
    security && '-H "Authorization: Bearer $BUDWOOD_TOKEN"',
    ...shown(form).map((field) => `-F ${pair(field).replace(/.*[ "].*/, "'$&'")}`),
    method === "get" && FILES[path] && `-o ${FILES[path]}`,
    `"${address}"`,
  ]
    .filter(Boolean)
    .join(" ");
}

function routeView(path, method, { description, parameters = [], requestBody, responses, security }) {
  const formName = requestBody && nameOf(Object.values(requestBody.content)[0].schema.$ref);
  forms.add(formName);
  const form = formName ? fieldsOf(components.schemas[formName]) : [];
  const [[status, { content = {}, description: meaning }], ...refused] = Object.entries(responses);
  const { schema, example } = Object.values(content)[0] ?? {};
  for (const [name, { description }] of refused) refusals.set(name, { name, description });
  const answer = [status, schema && `with ${typeOf(schema)}`].filter(Boolean).join(" ");
  const { description: rule } = components.securitySchemes?.token ?? {};
  return panel(
    `${method.toUpperCase()} ${path}`,
    description,
    status === "202" && make("p", {}, "It answers with a job. ", ...prose(meaning)),
    sample("Example", curl(path, method, form, parameters, security)),
    sample("Sample answer", example && JSON.stringify(withNulls(example, schema), null, 2)),
    table("Header", security ? [{ name: "Authorization", description: rule }] : []),
    table("Multipart form", form),
    table("Query", parameters),
    make("p", { className: "muted" }, `Answers ${answer}.`, refused.length && ` Refuses with ${refused.map(([name]) => name).join(", ")}.`),
  );
}

const routes = Object.entries(paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, route]) => routeView(path, method, route)),
);
const records = Object.entries(components.schemas)
  .filter(([name]) => !forms.has(name))
  .map(([name, { properties, description }]) => panel(name, description, table("Fields", fieldsOf({ properties }))));
const links = routes.map((route) => make("a", { href: `#${route.id}` }, route.firstChild.textContent));
$("#summary").textContent = `Version ${info.version}. ${info.description}`;
const statuses = table("Statuses", [...refusals.keys()].sort().map((name) => refusals.get(name)));
const refused = panel("Refusals", "Each is JSON, with its cause in `error`.", statuses);
$("main").append(make("nav", { className: "row" }, ...links), ...routes, refused, ...records);
