import { sameJson } from "../util/same-json.ts";
import { internByKind } from "./intern.ts";

// How a value is held when there can be a million like it. As plain objects, an allocation is some twenty of them, and
// the collector stops the process for as long as it takes to visit them all. Yet the allocations of one group differ in
// only a few places. So each is held as one array: a form, which is the value with those places left blank and which
// they share, and then what fills the blanks.
//
//   [ { job: "shop", addresses: [{ ip: null, scope: "cluster" }], … }, "9f3c…", "10.20.0.7", … ]

declare const packs: unique symbol;

/** It never changes. Only the module that packed it may look inside. */
export interface Packed<T> {
  readonly [packs]: T;
}

/** `share` gives the one copy of a part that many others have too, though not all that share a form. */
export type Swap = <Part>(part: Part, share?: (part: Part) => Part) => Part;

export interface Packing<T> {
  /** Keeps what it can of `previous`, and gives `previous` itself if nothing differs. */
  pack(value: T, previous?: Packed<T>): Packed<T>;
  /** A new object each time. It shares parts with others, so it must not be changed. */
  unpack(packed: Packed<T>): T;
}

/**
 * `swapOwn` copies a value, and passes each part that is its own through `swap`. All else is form. Values with the same
 * `kindOf` mostly have the same form.
 */
export function packing<T extends object>(
  swapOwn: (value: T, swap: Swap) => T,
  kindOf: (value: T) => string,
): Packing<T> {
  const internForm = internByKind<T>();
  return {
    pack(value, previous) {
      const old = previous === undefined ? [] : partsOf(previous);
      const parts: unknown[] = [null];
      const blanked = swapOwn(value, (part, share) => {
        const known = old[parts.length];
        parts.push(sameJson(known, part) ? known : share ? share(part) : part);
        return null as never;
      });
      parts[0] = sameJson(old[0], blanked) ? old[0] : internForm(blanked, kindOf(blanked));
      const unchanged = parts.length === old.length && parts.every((part, at) => part === old[at]);
      // An array that has been pushed to has room for 16 more, which its copy lacks.
      return (unchanged ? old : parts.slice()) as unknown as Packed<T>;
    },
    unpack(packed) {
      const parts = partsOf(packed);
      let at = 1;
      return swapOwn(parts[0] as T, () => parts[at++] as never);
    },
  };
}

/** The form, and then the parts in the order in which `swapOwn` passes them. */
export function partsOf<T>(packed: Packed<T>): readonly unknown[] {
  return packed as unknown as unknown[];
}

/**
 * For `swapOwn`: a value with the fields of `literal`, which should name all that it usually has. Making a literal takes
 * a ninth of the time that copying an object does.
 */
export function remade<T extends object>(value: T, literal: NoInfer<T>): T {
  let others = 0;
  for (const _ in value) others++;
  for (const _ in literal) others--;
  return others === 0 ? literal : Object.assign({}, value, literal);
}
