// The tabs. The address names the one that is open, so a reload comes back to it.

import { $ } from "./dom.js";
import { clearNews } from "./messages.js";

const tabs = [...$("#tabs").children];
const viewOf = (tab) => tab.getAttribute("aria-controls");

export const VIEWS = tabs.map(viewOf);
export const openView = () => VIEWS.find((view) => !$(`#${view}`).hidden);

export function showView(view) {
  clearNews();
  for (const tab of tabs) {
    const isOpen = viewOf(tab) === view;
    Object.assign(tab, { ariaSelected: String(isOpen), tabIndex: isOpen ? 0 : -1 });
    $(`#${viewOf(tab)}`).hidden = !isOpen;
  }
  history.replaceState(null, "", `?${view}`);
}

tabs.forEach((tab, place) => {
  tab.onclick = () => showView(viewOf(tab));
  tab.onkeydown = ({ key }) => {
    const neighbour = tabs[place + { ArrowLeft: -1, ArrowRight: 1 }[key]];
    neighbour?.focus();
    neighbour?.click();
  };
});
