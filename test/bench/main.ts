// npm run bench [-- SECTION...], as root. docs/performance.md gives the method.
import { cpus, totalmem } from "node:os";
import { type Lab, openLab } from "../lab/lab.ts";
import { type Rig, startRig } from "./rig.ts";
import { SECTIONS } from "./sections.ts";

const asked = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(SECTIONS);
const unknown = asked.find((name) => !Object.hasOwn(SECTIONS, name));
if (unknown !== undefined) {
  console.error(`There is no section ${unknown}. Choose from ${Object.keys(SECTIONS).join(", ")}.`);
  process.exit(2);
}

console.log(
  `${cpus().length} x ${cpus()[0].model}, ${Math.round(totalmem() / 2 ** 30)} GiB, Node ${process.version}\n`,
);
let current: { size: string; lab: Lab; rig: Rig } | undefined;
try {
  for (const name of asked) {
    const section = SECTIONS[name];
    // Sections of one size share a cluster, which takes minutes to fill.
    const size = JSON.stringify(section.rig);
    if (current?.size !== size) {
      await current?.lab.close();
      const lab = await openLab();
      current = { size, lab, rig: section.rig && (await startRig(lab, ...section.rig)) };
    }
    await section.run(current.rig);
  }
} finally {
  await current?.lab.close();
}
