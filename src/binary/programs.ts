/**
 * The commands that hold up a task's start. Each is bundled apart from the rest, because V8 takes longer to load the
 * bundle of all commands than Node takes to start.
 */
export const QUICK_COMMANDS = ["ip", "exec", "gate"];

/** The name, among the executable's assets, of the program that runs a command. */
export function programFor(command = ""): string {
  return QUICK_COMMANDS.includes(command) ? `allocwatch-${command}.js` : "allocwatch.js";
}
