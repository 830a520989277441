import type { Machine } from "../machine.ts";
import { unitProperty } from "../units.ts";
import type { NetworkMaker } from "./network-maker.ts";

/** Has a program read its settings again if we may, and else says that this is due. Gives whether it has been done. */
export function refresh(machine: Machine, { name, running, verb }: NetworkMaker, effect: string): boolean {
  if (running === null || verb === null) return true;
  const { unit } = running;
  // With any other KillMode, systemd would also end the tasks that the program has started.
  const isSafe = unit !== null && (verb === "reload" || unitProperty(unit, "KillMode") === "process");
  if (isSafe && machine.mayRestart) {
    machine.control(verb, unit);
    return true;
  }
  const byHand = verb === "reload" ? ", with SIGHUP." : ", in a way that leaves its tasks running.";
  machine.notes.push(`${name} ${effect} once you ${verb} it${isSafe ? `: systemctl ${verb} ${unit}` : byHand}`);
  return false;
}
