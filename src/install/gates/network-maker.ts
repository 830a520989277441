import { ConfigError, describeError } from "../../util/errors.ts";
import type { FileEdit } from "../machine.ts";
import type { Running } from "../processes.ts";

export const GATE_DIRECTORY = "/opt/cni/allocwatch";

/** A program that makes networks, and how its settings make it run the gate. */
export interface NetworkMaker {
  name: string;
  running: Running | null;
  /** How it comes to read its settings again. Null if it reads them at each use. */
  verb: "restart" | "reload" | null;
  /** The files of its settings that name the gate, or are to. */
  paths: string[];
  /** The edits that make it run the gate. None if it does. */
  add(): FileEdit[];
  /** The edits that take the gate out again, and keep all else. */
  remove(): FileEdit[];
}

export function parseSettings<T>(path: string, text: string): T {
  try {
    const settings: unknown = JSON.parse(text.trim() || "{}");
    if (typeof settings !== "object" || settings === null || Array.isArray(settings)) throw new Error("not an object");
    return settings as T;
  } catch (error) {
    throw new ConfigError(`cannot add the gate to ${path}, which is not valid JSON: ${describeError(error)}`);
  }
}

export function jsonEdit(path: string, settings: object): FileEdit {
  return { path, content: `${JSON.stringify(settings, null, 2)}\n` };
}
