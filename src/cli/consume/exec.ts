import { spawn } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import { Command } from "commander";
import { bracketed } from "../../model/ip.ts";
import { Exit } from "../exit.ts";
import { type AddressFlags, addAddressFlags, findAddress, type OwnAddress } from "./own-address.ts";

const PASSED_ON = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGWINCH"] as const;

const HELP = `
The command gets ALLOCWATCH_IP, and NOMAD_IP_<label> and NOMAD_ADDR_<label> with the real address.
Signals are passed on to it, and its exit status is ours.

Example:
  allocwatch exec -- sh -c 'exec my-server --advertise "$NOMAD_ADDR_http"'`;

export function execCommand(): Command {
  const command = new Command("exec")
    .description("wait for this task's real address, and run a command that knows it")
    .argument("<command>")
    .argument("[arguments...]")
    .passThroughOptions();
  return addAddressFlags(command).addHelpText("after", HELP).action(exec);
}

async function exec(file: string, args: string[], flags: AddressFlags): Promise<void> {
  const env = corrected(process.env, await findAddress(flags));
  // Listening first leaves no moment at which a signal would end us and not the command.
  for (const name of PASSED_ON) process.on(name, () => child.kill(name));
  const child = spawn(file, args, { env, stdio: "inherit" });
  try {
    const [code, signal] = (await once(child, "exit")) as [number | null, NodeJS.Signals];
    process.exitCode = code ?? 128 + constants.signals[signal];
  } catch (error) {
    // The codes are a shell's.
    const { code } = error as NodeJS.ErrnoException;
    throw code === "ENOENT" ? new Exit(127, `${file} is not found`) : new Exit(126, `${file} cannot be run (${code})`);
  }
}

function corrected(original: NodeJS.ProcessEnv, { ip, record }: OwnAddress): NodeJS.ProcessEnv {
  const env: NodeJS.ProcessEnv = { ...original, ALLOCWATCH_IP: ip };
  for (const { label, port } of record.ports) {
    // As Nomad spells a label in a variable's name.
    const suffix = label.replace(/[^\w.]/g, "_");
    // The record also has the ports that other tasks declare for themselves.
    if (original[`NOMAD_IP_${suffix}`] === undefined) continue;
    env[`NOMAD_IP_${suffix}`] = ip;
    // NOMAD_PORT also knows of a driver's own port map.
    env[`NOMAD_ADDR_${suffix}`] = `${bracketed(ip)}:${original[`NOMAD_PORT_${suffix}`] ?? port}`;
  }
  return env;
}
