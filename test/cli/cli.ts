import { build } from "../lab/build.ts";

/** The built command line, which starts several times sooner than its source does. */
export async function commandLine(lab, baseEnv = {}, machine = lab.host) {
  const argv = [process.execPath, await build(lab)];
  const start = (args, env = {}, where = machine) => where.start([...argv, ...args], { env: { ...baseEnv, ...env } });
  /** Runs a command to its end, however it ends. */
  async function run(args, env = {}, where = machine) {
    try {
      return { code: 0, stdout: await where.run([...argv, ...args], { ...baseEnv, ...env }), stderr: "" };
    } catch ({ code, stdout, stderr }) {
      return { code, stdout, stderr };
    }
  }
  return { argv, start, run };
}
