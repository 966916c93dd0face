// Draws the OpenAPI schema: each route, then each record that one returns.

import { call } from "./api.js";
import { $, make } from "./dom.js";

const { info, paths, components } = await call("openapi.json");
const nameOf = (reference) => reference.split("/").at(-1);
const forms = new Set();

// Backticks mark code.
const prose = (text = "") =>
  text.split("`").map((part, place) => (place % 2 ? make("code", {}, part) : part));

function typeOf(schema) {
  if (schema.$ref) return nameOf(schema.$ref);
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(" or ");
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" or ");
  if (schema.items) return `list of ${typeOf(schema.items)}`;
  return schema.contentMediaType ? "file" : schema.type;
}

function table(caption, rows) {
  const row = ([name, type, meaning]) =>
    make("tr", {}, make("th", {}, name), make("td", {}, type), make("td", {}, ...prose(meaning)));
  return rows.length ? make("table", {}, make("caption", {}, caption), ...rows.map(row)) : null;
}

const fieldsOf = ({ properties = {} }) =>
  Object.entries(properties).map(([name, field]) => [name, typeOf(field), field.description]);

const panel = (title, description, ...tables) =>
  make(
    "section",
    { className: "panel" },
    make("h2", {}, title),
    description && make("p", {}, ...prose(description)),
    ...tables,
  );

function routeView(path, method, { description, parameters = [], requestBody, responses }) {
  const form = requestBody && nameOf(Object.values(requestBody.content)[0].schema.$ref);
  forms.add(form);
  const query = parameters.map(({ name, schema }) => [name, typeOf(schema), schema.description]);
  const answers = Object.entries(responses).map(([status, { content, description }]) => [
    status,
    typeOf(content["application/json"].schema),
    description,
  ]);
  return panel(
    `${method.toUpperCase()} ${path}`,
    description,
    table("Multipart form", form ? fieldsOf(components.schemas[form]) : []),
    table("Query", query),
    table("Answers", answers),
  );
}

const routes = Object.entries(paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, route]) => routeView(path, method, route)),
);
const records = Object.entries(components.schemas)
  .filter(([name]) => !forms.has(name))
  .map(([name, record]) => panel(name, record.description, table("Fields", fieldsOf(record))));
$("#summary").textContent = `Version ${info.version}. ${info.description}`;
$("main").append(...routes, ...records);
