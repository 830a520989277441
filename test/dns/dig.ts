import { program } from "../lab/programs.ts";

/** Runs dig on a machine against one server, given as HOST:PORT. */
export async function digAt(machine, server: string) {
  const [, host, port] = /^\[?(.+?)\]?:(\d+)$/.exec(server);
  const argv = [await program("dig"), "-r", `@${host}`, "-p", port];
  const full = (...args: string[]) => machine.run([...argv, ...args]);
  /** The answers' data, sorted, without dig's remarks about tries that failed. */
  const short = async (...args: string[]) =>
    (await full("+short", ...args))
      .split("\n")
      .filter((line) => /^[^;]/.test(line))
      .sort();
  const status = async (...args: string[]) => /status: (\w+)/.exec(await full(...args))?.[1];
  return { full, short, status };
}
