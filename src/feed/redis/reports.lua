-- Writes or reads the nodes' reports of one kind. Each is stored as "<Redis's time in ms> <JSON>".
-- KEYS: the reports, the stream of the nodes that have just reported
-- ARGV: how long a report lives in ms, then "put", node, JSON, ...; or "get", node, ...; or "scan", cursor
-- Reply: {next cursor, {node, age in ms, JSON}, ...}
local key, lifeMs, action = KEYS[1], ARGV[1], ARGV[2]
local seconds, microseconds = unpack(redis.call("TIME"))
local nowMs = seconds * 1000 + math.floor(microseconds / 1000)

local cursor, fields = "0", {}
if action == "put" then
  for i = 3, #ARGV, 2 do
    redis.call("HSET", key, ARGV[i], string.format("%.0f ", nowMs) .. ARGV[i + 1])
    -- A follower that falls further behind than this has lost its connection, and reads all reports again.
    redis.call("XADD", KEYS[2], "MAXLEN", "~", 10000, "*", "node", ARGV[i])
  end
  for _, each in ipairs(KEYS) do redis.call("PEXPIRE", each, lifeMs) end
elseif action == "get" then
  for i = 3, #ARGV do
    table.insert(fields, ARGV[i])
    table.insert(fields, redis.call("HGET", key, ARGV[i]) or "")
  end
else
  cursor, fields = unpack(redis.call("HSCAN", key, ARGV[3], "COUNT", 100))
end

local reply = { cursor }
for i = 2, #fields, 2 do
  local atMs, report = string.match(fields[i], "^(%d+) (.*)")
  if atMs and nowMs - atMs <= tonumber(lifeMs) then
    table.insert(reply, { fields[i - 1], math.max(0, nowMs - atMs), report })
  else
    redis.call("HDEL", key, fields[i - 1])
  end
end
return reply
