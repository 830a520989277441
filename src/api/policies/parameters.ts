import { z } from "zod";

const MAX_LENGTH = 512;

export const nameParameter = z
  .string("must be given once")
  .min(1, "is empty")
  .max(MAX_LENGTH, `is longer than ${MAX_LENGTH} characters`);
