import { execFile } from "node:child_process";
import { quickCommand } from "../lab/build.ts";
import { environment } from "../lab/process.ts";

export async function commandLine(lab, baseEnv = {}, machine = lab.host) {
  return commandLineOn(machine, await quickCommand(lab), baseEnv);
}

/** The same on another machine, since a lab builds only once. */
export function commandLineOn(machine, argv, baseEnv) {
  const start = (args, env = {}) => machine.start([...argv, ...args], { env: { ...baseEnv, ...env } });
  /** Runs a command to its end, however it ends. */
  const run = (args, env = {}) =>
    new Promise((resolve) => {
      const [file, ...rest] = [...machine.enter, ...argv, ...args];
      execFile(file, rest, { env: environment({ ...baseEnv, ...env }) }, (error, stdout, stderr) =>
        resolve({ code: error ? (error.code ?? error.signal) : 0, stdout, stderr }),
      );
    });
  return { argv, start, run };
}
