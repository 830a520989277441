-- Takes or renews the writer's lease, unless the prefix holds a feed that we must not touch.
-- KEYS: lease, meta
-- ARGV: holder, lease in ms (0 gives it up), region, format
-- Reply: {"held"}, {"taken"}, {"region", the stored one} or {"format", the stored one}
local stored = redis.call("HMGET", KEYS[2], "region", "format")
if stored[2] and tonumber(stored[2]) > tonumber(ARGV[4]) then return { "format", stored[2] } end
if stored[1] and stored[1] ~= ARGV[3] then return { "region", stored[1] } end

local holder = redis.call("GET", KEYS[1])
if holder and holder ~= ARGV[1] then return { "taken" } end
if ARGV[2] == "0" then
  redis.call("DEL", KEYS[1])
else
  redis.call("SET", KEYS[1], ARGV[1], "PX", ARGV[2])
end
-- A writer that keeps up renews its lease by committing. One that comes here vouches for nothing until it has.
if stored[1] then redis.call("HSET", KEYS[2], "stale", "true") end
return { "held" }
