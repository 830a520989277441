-- Puts the staged snapshot in place, clears the log and publishes the reset.
-- KEYS: lease, meta, allocations, evidence, log, sizes, next allocations, next evidence
-- ARGV: holder, lease in ms, channel, message, format, region, index, count, stale, checkedAt, sources
-- Reply: "ok", "lease" (it is not ours) or "damaged" (the staged keys are not whole)
local lease, meta, allocations, evidence, log, sizes, nextAllocations, nextEvidence = unpack(KEYS)
local holder, leaseMs, channel, message, format, region, index, count, stale, checkedAt, sources = unpack(ARGV)

if redis.call("GET", lease) ~= holder then return "lease" end
if redis.call("HLEN", nextAllocations) ~= tonumber(count) or redis.call("HLEN", nextEvidence) ~= tonumber(count) then
  return "damaged"
end

redis.call("SET", lease, holder, "PX", leaseMs)
redis.call("UNLINK", meta, allocations, evidence, log, sizes)
if count ~= "0" then
  for staged, final in pairs({ [nextAllocations] = allocations, [nextEvidence] = evidence }) do
    redis.call("RENAME", staged, final)
    redis.call("PERSIST", final)
  end
end
redis.call("HSET", meta, "format", format, "region", region, "index", index, "count", count, "stale", stale,
  "checkedAt", checkedAt, "logged", 0, "sources", sources)
redis.call("PUBLISH", channel, message)
return "ok"
