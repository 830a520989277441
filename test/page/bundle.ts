import { execFileSync } from "node:child_process";

/** Vitest's global setup. Tests run the service from its source, and only the page's script has to be built. */
export function setup() {
  execFileSync("npm", ["run", "--silent", "build:page"], { stdio: "inherit" });
}
