// Every page works without scripts. These add updates, answers as one types, and long jobs.
import { follow } from "./live.js";
import { answerTyping, runSteps, tickTogether } from "./forms.js";

const connection = document.getElementById("connection");
if (connection) follow(connection);
document.querySelectorAll("[data-typing]").forEach(answerTyping);
document.querySelectorAll("[data-step]").forEach(runSteps);
document.addEventListener("change", tickTogether);

// On a phone the navigation scrolls sideways, and so does the flow, which opens on its trouble.
const trouble = [...document.querySelectorAll(".node.bad")].at(-1) ?? document.querySelector(".node.warn");
if (trouble) trouble.closest(".scroll").scrollLeft = trouble.getBoundingClientRect().right - innerWidth + 40;
const current = document.querySelector(".side [aria-current]");
if (current) current.parentNode.scrollLeft = current.offsetLeft - innerWidth / 3;
