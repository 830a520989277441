import { BaseSequencer, type TestSpecification } from "vitest/node";

/** vitest starts the largest files first. These are small and slow, and would run alone at the end. */
const SLOW = /test\/(machine\/host-tasks|faults\/short|packets\/random)\.test\.ts$/;

export class SlowFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const isSlow = ({ moduleId }: TestSpecification) => Number(SLOW.test(moduleId));
    return (await super.sort(files)).toSorted((a, b) => isSlow(b) - isSlow(a));
  }
}
