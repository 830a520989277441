import { execFileSync } from "node:child_process";
import { Files, type WantedFile } from "./files.ts";
import { Manifest } from "./manifest.ts";
import { findProcess, type Running } from "./processes.ts";

export interface MachineOptions {
  /** Where an image lies. Nothing runs in it. */
  root?: string;
  dryRun?: true;
  restart?: true;
}

/** The machine that `install` and `uninstall` change. Every change goes through here, which prints it. */
export class Machine {
  readonly files: Files;
  readonly manifest: Manifest;
  /** False for an image. */
  readonly isLive: boolean;
  readonly isDryRun: boolean;
  /** Whether programs that are not ours may be restarted. */
  readonly mayRestart: boolean;
  changes = 0;
  /** What is left for the user to do or to know, to print at the end. */
  readonly notes: string[] = [];

  constructor({ root, dryRun, restart }: MachineOptions) {
    this.files = new Files(root ?? "/");
    this.manifest = new Manifest(this.files);
    this.isLive = root === undefined;
    this.isDryRun = dryRun === true;
    this.mayRestart = restart === true;
  }

  process(name: string, isIt?: (running: Running) => boolean): Running | null {
    return this.isLive ? findProcess(name, isIt) : null;
  }

  /** For one of our own files. Gives whether it changed. */
  put(wanted: WantedFile, detail?: string): boolean {
    const { path } = wanted;
    if (this.files.isAsWanted(wanted)) return false;
    const isRemoval = "content" in wanted && wanted.content === null;
    this.#say(
      isRemoval ? "remove" : this.files.exists(path) ? "change" : "write",
      detail ? `${path} (${detail})` : path,
    );
    if (this.isDryRun) return true;
    if (!isRemoval) this.manifest.noteMade(this.files.missingUpTo(path));
    this.files.put(wanted);
    return true;
  }

  /** For another program's file, which `uninstall` is to put back. */
  edit({ path, content }: FileEdit): boolean {
    const before = this.files.read(path);
    if (before !== content && !this.isDryRun) this.manifest.noteEdit(path, before, content);
    return this.put({ path, content });
  }

  /** Has systemd start, stop, restart or reload a unit. */
  control(verb: "start" | "stop" | "restart" | "reload", unit: string): void {
    this.#say(verb, unit);
    if (!this.isDryRun) execFileSync("systemctl", [verb, unit], { stdio: "pipe" });
  }

  reloadUnits(): void {
    if (this.isLive && !this.isDryRun) execFileSync("systemctl", ["daemon-reload"], { stdio: "pipe" });
  }

  /** For a change that is not to a file or a unit. */
  async carryOut(verb: string, what: string, work: () => Promise<void>): Promise<void> {
    this.#say(verb, what);
    if (!this.isDryRun) await work();
  }

  #say(verb: string, what: string): void {
    this.changes++;
    console.log(`${this.isDryRun ? "would " : ""}${verb.padEnd(8)}${what}`);
  }
}

/** The text that another program's file is to have; null for no file. */
export interface FileEdit {
  path: string;
  content: string | null;
}
