// The package's only entry. Whatever is exported here stays.

export type { AllocationEvent } from "../model/message.ts";
export type { Address, Allocation } from "../model/record.ts";
export type { AddressOptions } from "../model/senders.ts";
export { addressesOf } from "../model/senders.ts";
export type { Selector, Update, WatchOptions } from "./types.ts";
export { watch } from "./watch.ts";
