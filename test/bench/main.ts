// npm run bench [-- SECTION...], as root. docs/performance.md gives the method.
import { cpus, totalmem } from "node:os";
import { type Lab, openLab } from "../lab/lab.ts";
import { row, seconds } from "./rows.ts";
import type { Section } from "./section.ts";
import { SECTIONS } from "./sections.ts";

const routine = Object.keys(SECTIONS).filter((name) => !SECTIONS[name].onlyWhenNamed);
/** `policies/100` stands for all the sections whose names start with `policies/100/`. */
const sectionsIn = (name: string) => Object.keys(SECTIONS).filter((each) => `${each}/`.startsWith(`${name}/`));
const asked = process.argv.length > 2 ? process.argv.slice(2).flatMap(sectionsIn) : routine;
const unknown = process.argv.slice(2).find((name) => sectionsIn(name).length === 0);
if (unknown !== undefined) {
  console.error(`There is no section ${unknown}. Choose from ${Object.keys(SECTIONS).join(", ")}.`);
  process.exit(2);
}

console.log(
  `${cpus().length} x ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Node ${process.version}\n`,
);
let current: { start: Section["rig"]; lab: Lab; rig: Promise<unknown> | undefined } | undefined;
try {
  for (const name of asked) {
    const section = SECTIONS[name];
    const startedAt = performance.now();
    // Sections that follow one another share a rig, which can take minutes to fill.
    if (current === undefined || current.start !== section.rig) {
      await current?.lab.close();
      const lab = await openLab();
      current = { start: section.rig, lab, rig: section.rig?.(lab) };
    }
    try {
      await section.run(await current.rig);
    } catch (error) {
      row(name, "FAILED");
      const ended = current.lab.processes.filter(({ running }) => !running).at(-1);
      console.error(error, ended ? `\nThe last process to have ended wrote:\n${ended.log.slice(-2_000)}` : "");
      process.exitCode = 1;
    }
    console.error(`${name} took ${seconds(performance.now() - startedAt)}`);
  }
} finally {
  await current?.lab.close();
}
