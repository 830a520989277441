-- Adds records to the snapshot that is being built under temporary keys.
-- KEYS: lease, next allocations, next evidence
-- ARGV: holder, lease in ms, "true" for the first page, then for each allocation: id, record ("" deletes it), evidence
-- Reply: {"ok"} or {"lease"} (it is not ours)
if redis.call("GET", KEYS[1]) ~= ARGV[1] then return { "lease" } end
redis.call("SET", KEYS[1], ARGV[1], "PX", ARGV[2])
if ARGV[3] == "true" then redis.call("UNLINK", KEYS[2], KEYS[3]) end
for i = 4, #ARGV, 3 do
  if ARGV[i + 1] == "" then
    redis.call("HDEL", KEYS[2], ARGV[i])
    redis.call("HDEL", KEYS[3], ARGV[i])
  else
    redis.call("HSET", KEYS[2], ARGV[i], ARGV[i + 1])
    redis.call("HSET", KEYS[3], ARGV[i], ARGV[i + 2])
  end
end
-- A writer that dies half way leaves nothing behind.
redis.call("PEXPIRE", KEYS[2], ARGV[2])
redis.call("PEXPIRE", KEYS[3], ARGV[2])
return { "ok" }
