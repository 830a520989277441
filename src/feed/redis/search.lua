-- Reads the holdings that could cover a time, in one step so that none is missed as it ends. Follows history.lua.
-- KEYS: history
-- ARGV: the time's start, the lowest position, the position above the highest, "newest" or "oldest" first,
--       the most for each class, then what the members start with: "t", or one that finds holdings, up to its class
-- Reply: for each of those and each class, a list of `t` members
local key, fromMs, low, high, order, most = KEYS[1], unpack(ARGV, 1, 5)

local reply = {}
for i = 6, #ARGV do
  for class = 0, OPEN do
    local prefix, earliestMs = ARGV[i] .. class, fromMs - longestMs(class)
    local min = "[" .. prefix .. (earliestMs > tonumber(string.sub(low, 1, 13)) and timeText(earliestMs) or low)
    local max = "(" .. prefix .. high
    local members = order == "newest" and redis.call("ZRANGE", key, max, min, "BYLEX", "REV", "LIMIT", 0, most)
      or redis.call("ZRANGE", key, min, max, "BYLEX", "LIMIT", 0, most)
    if ARGV[i] ~= "t" then
      for n, member in ipairs(members) do members[n] = holdingOf(key, member) or "t" .. string.sub(member, -20) end
    end
    table.insert(reply, members)
  end
end
return reply
