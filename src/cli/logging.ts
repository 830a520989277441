import type { Command } from "commander";
import { type Logger, pino } from "pino";
import pretty from "pino-pretty";
import { flag } from "./flags.ts";

export interface LogFlags {
  logLevel: string;
  logFormat?: string;
}

export function addLogFlags(command: Command): Command {
  return command
    .addOption(
      flag("--log-level <level>", "least level to log").choices(["debug", "info", "warn", "error"]).default("info"),
    )
    .addOption(flag("--log-format <format>", "text on a terminal, else json").choices(["text", "json"]));
}

/** Logs go to standard error, so that standard output carries only data. */
export function createLogger({ logLevel, logFormat = process.stderr.isTTY ? "text" : "json" }: LogFlags): Logger {
  return pino(
    {
      level: logLevel,
      base: null,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (level) => ({ level }) },
    },
    logFormat === "text"
      ? pretty({ destination: 2, sync: true, singleLine: true, colorize: process.stderr.isTTY === true })
      : pino.destination({ dest: 2, sync: true }),
  );
}
