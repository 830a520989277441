// Preloaded into a replica. Its wall clock is off by the milliseconds in the file that CLOCK_SHIFT_FILE names.
import { readFileSync, watchFile } from "node:fs";

const file = process.env.CLOCK_SHIFT_FILE;
let shiftMs = 0;
const read = () => {
  shiftMs = Number(readFileSync(file, "utf8"));
};
read();
watchFile(file, { interval: 50, persistent: false }, read);

const { now } = Date;
Date.now = () => now() + shiftMs;
globalThis.Date = new Proxy(Date, {
  construct: (RealDate, values, target) =>
    Reflect.construct(RealDate, values.length > 0 ? values : [Date.now()], target),
});
