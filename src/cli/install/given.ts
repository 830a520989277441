import { resolve } from "node:path";
import type { Command, Option } from "commander";
import type { Machine } from "../../install/machine.ts";
import type { NomadClient } from "../../install/nomad-client.ts";
import { type Role, type Settings, settingsPath } from "../../install/settings.ts";
import { variable } from "../flags.ts";
import { FILE_VARIABLES, INSTALLABLE } from "./roles.ts";

// The settings that an install is given: by its flags, by the shell, and by the Nomad client's own files.

/** Those in an operator's shell are usually the operator's own, with far more rights than the unit's. */
const PERSONAL = ["NOMAD_TOKEN", "CONSUL_HTTP_TOKEN"];

/** Keeps the text of each flag as it is parsed, under the name of its variable. */
export function recordFlags(command: Command): Settings {
  const typed: Settings = new Map();
  for (const { envVar, description, long } of command.options) {
    if (envVar === undefined) continue;
    command.on(`option:${long?.slice(2)}`, (text: string = "true") => {
      const earlier = description.includes("(repeatable)") ? typed.get(envVar) : undefined;
      typed.set(envVar, earlier === undefined ? text : `${earlier},${text}`);
    });
  }
  return typed;
}

/** The variables of a command that name a file for it to read. */
export function fileVariables(options: readonly Option[]): string[] {
  const named = options.filter(({ flags }) => /-(file|cert|key|ca) <path>$/.test(flags));
  return [...named.flatMap(({ envVar }) => envVar ?? []), ...FILE_VARIABLES];
}

export function givenSettings(machine: Machine, role: Role, installed: Settings, typed: Settings): Settings {
  const { options } = INSTALLABLE[role].command();
  const ofFiles = fileVariables(options);
  const given: Settings = new Map();
  for (const name of [...options.flatMap(({ envVar }) => envVar ?? []), ...INSTALLABLE[role].variables]) {
    const value = typed.get(name) ?? variable(name);
    if (value === undefined) continue;
    const isPath = ofFiles.includes(name) || name.endsWith("_DIR");
    given.set(name, isPath ? resolve(value) : value);
  }
  const has = (name: string): boolean => [installed, given].some((each) => each.has(name) || each.has(`${name}_FILE`));

  for (const name of installed.size > 0 ? PERSONAL : []) {
    if (!given.has(name) || given.get(name) === installed.get(name)) continue;
    given.delete(name);
    machine.notes.push(
      `This shell's ${name} was not taken. To change the unit's, edit ${settingsPath(role)} and run this again.`,
    );
  }
  // A secret that the command would not use does not belong on its machine.
  if (role === "agent" && has("ALLOCWATCH_AGENT_TOKEN")) {
    for (const name of ["ALLOCWATCH_TOKEN", "ALLOCWATCH_TOKEN_FILE"]) given.delete(name);
  }
  if (role === "dns" && has("ALLOCWATCH_TOKEN")) given.delete("NOMAD_TOKEN");
  if (role === "dns" && (has("ALLOCWATCH_TOKEN") || has("ALLOCWATCH_ADDR"))) given.delete("REDIS_URL");
  if (role === "serve" && (given.has("ALLOCWATCH_NOMAD_TOKEN_FILE") || installed.has("ALLOCWATCH_NOMAD_TOKEN_FILE"))) {
    given.delete("NOMAD_TOKEN");
  }
  return given;
}

/** Where the agent must look, as far as Nomad's settings say. */
export function foundSettings(nomad: NomadClient): Settings {
  const found = {
    ALLOCWATCH_NOMAD_DATA_DIR: nomad.dataDir,
    ALLOCWATCH_NOMAD_STATE_DIR: nomad.stateDir,
    ALLOCWATCH_DOCKER_SOCKET: nomad.socketOf("docker"),
    ALLOCWATCH_PODMAN_SOCKET: nomad.socketOf("podman"),
  };
  return new Map(Object.entries(found).flatMap(([name, value]) => (value === undefined ? [] : [[name, value]])));
}
