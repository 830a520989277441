import { Command } from "commander";
import { jsonFlag, print, printJson } from "./output.ts";
import { type AddressFlags, addAddressFlags, findAddress } from "./own-address.ts";

const HELP = `
Inside a task, an address counts only once it is on one of the task's own interfaces, so a
restarted task is never told its previous run's. Exits with 3 if there is none in time.

Example:
  ADVERTISE=$(allocwatch ip --family 4)`;

export function ipCommand(): Command {
  const command = new Command("ip").description("wait for this task's real address, and print it");
  return addAddressFlags(command.addOption(jsonFlag())).addHelpText("after", HELP).action(ip);
}

async function ip(flags: AddressFlags & { json?: true }): Promise<void> {
  const { ip, record } = await findAddress(flags);
  await (flags.json ? printJson({ ip, allocation: record }) : print([ip]));
}
