import { networkInterfaces } from "node:os";
import type { Command } from "commander";
import { type Service, ServiceError } from "../../client/service.ts";
import { briefPool } from "../../http/pool.ts";
import { pause } from "../../loop/pause.ts";
import { whyMissing } from "../../model/reasons.ts";
import type { Allocation } from "../../model/record.ts";
import { ConfigError } from "../../util/errors.ts";
import { EXIT, Exit } from "../exit.ts";
import { durationMs, flag, variable } from "../flags.ts";
import { shutdownSignal } from "../shutdown.ts";
import { addConnectionFlags, type ConnectionFlags, withService } from "./connection.ts";

/** An interface can come up without the record changing, so no query blocks for longer. */
const LOOK_MS = 1_000;
const RETRY_MS = 100;

export interface AddressFlags extends ConnectionFlags {
  alloc?: string;
  task?: string;
  family?: string;
  wait: number;
  outside?: true;
}

export interface OwnAddress {
  ip: string;
  record: Allocation;
}

interface AddressQuestion {
  id: string;
  task: string | undefined;
  family: string | undefined;
}

type Answer = { index: number; allocation: Allocation };

export function addAddressFlags(command: Command): Command {
  command
    .addOption(flag("--alloc <id>", "another allocation than NOMAD_ALLOC_ID; implies --outside"))
    .addOption(flag("--task <name>", "another task than NOMAD_TASK_NAME"))
    .addOption(flag("--family <version>", "only IPv4 or IPv6").choices(["4", "6"]))
    .addOption(flag("--wait <duration>", "how long to wait for it").argParser(durationMs).default(60_000, "1m"))
    .addOption(flag("--outside", "accept an address that is not on one of this process's interfaces"));
  return addConnectionFlags(command);
}

/** Waits for a task's address, through outages of the service too. */
export async function findAddress(flags: AddressFlags): Promise<OwnAddress> {
  const ownId = variable("NOMAD_ALLOC_ID");
  const ownTask = variable("NOMAD_TASK_NAME");
  const id = flags.alloc ?? ownId;
  if (id === undefined) throw new ConfigError("NOMAD_ALLOC_ID is not set: run this in a Nomad task, or give --alloc");
  const task = flags.task ?? (id === ownId ? ownTask : undefined);
  const question = { id, task, family: flags.family };
  const inside = !flags.outside && id === ownId && task === ownTask;
  // The first use of `performance` would take a millisecond.
  const startedS = process.uptime();
  const leftMs = (): number => flags.wait - (process.uptime() - startedS) * 1000;
  // As process 1 of a container, we would otherwise ignore SIGTERM.
  const signal = shutdownSignal();

  const waitForIt = async (service: Service): Promise<OwnAddress> => {
    const ask = inside ? confirmed(service, question, signal) : reported(service, question, signal);
    for (;;) {
      try {
        return await ask(Math.round(Math.max(0, Math.min(LOOK_MS, leftMs()))));
      } catch (error) {
        if (signal.aborted) throw new Exit(EXIT.failure, "stopped while waiting for the address");
        if (!(error instanceof ServiceError) || isFinal(error, id) || leftMs() <= 0) throw error;
      }
      await pause(RETRY_MS, signal);
    }
  };
  return withService(flags, waitForIt, briefPool);
}

function isFinal({ refused, status, code }: ServiceError, id: string): boolean {
  // A whole ID may be that of an allocation that the service has yet to hear of.
  if (code === "not_found") return id.length < 36;
  return refused && (status !== 404 || code === "host" || code === "no_route");
}

/** The kernel has the last word: just after a restart, the record may still hold the previous run's address. */
function confirmed(
  service: Service,
  { id, family }: AddressQuestion,
  signal: AbortSignal,
): (waitMs: number) => Promise<OwnAddress> {
  let index: number | undefined;
  return async (waitMs) => {
    const block = index === undefined ? undefined : { index, waitMs };
    const answer = await service.json<Answer>({ route: "/v1/allocation/:id", params: { id }, block, signal });
    const record = answer.allocation;
    index = answer.index;
    // The system spells addresses as records do.
    const local = Object.values(networkInterfaces()).flatMap((link = []) => link.map((its) => its.address));
    const listed = record.addresses.filter((address) => family === undefined || address.family === Number(family));
    const own = listed.filter(({ ip }) => local.includes(ip));
    const address = own.find(({ conflict }) => !conflict);
    if (address !== undefined) return { ip: address.ip, record };

    const elsewhere = `${listed.map(({ ip }) => ip).join(", ")} is on no interface here (outside the task, give --outside)`;
    const reason =
      own.length > 0
        ? "another live allocation claims the same address"
        : (whyMissing(record) ?? (listed.length > 0 ? elsewhere : `it has no IPv${family} address`));
    throw new ServiceError(reason, 404, record.addressStatus);
  };
}

function reported(
  service: Service,
  question: AddressQuestion,
  signal: AbortSignal,
): (waitMs: number) => Promise<OwnAddress> {
  const { id, task, family } = question;
  return async (waitMs) => {
    const query = { task, family, wait: `${waitMs}ms` };
    const ip = (await service.text({ route: "/v1/allocation/:id/ip", params: { id }, query, signal })).trim();
    const { allocation } = await service.json<Answer>({ route: "/v1/allocation/:id", params: { id }, signal });
    return { ip, record: allocation };
  };
}
