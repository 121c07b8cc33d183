-- ARGV: most, ttl, then the sources, each once.
local most, ttl = tonumber(ARGV[1]), tonumber(ARGV[2])
local due = {}
for i = 3, #ARGV do
  local set, keys = prefix .. 'due:' .. ARGV[i], {}
  local members = redis.call('ZRANGEBYSCORE', set, '-inf', now, 'LIMIT', 0, most)
  for n, member in ipairs(members) do keys[n] = member:sub(9) end
  for n, event in ipairs(load_all(keys)) do
    if not event or select(2, place(event)) ~= members[n] then
      redis.call('ZREM', set, members[n])
    elseif event.time > now then
      redis.call('ZADD', set, event.time, members[n])
    else
      due[#due + 1] = event
    end
  end
end
if #ARGV > 3 then
  table.sort(due, function(a, b)
    return a.time < b.time or a.time == b.time and a.position < b.position
  end)
end

local keys, leased = {}, {}
for n = 1, math.min(most, #due) do keys[n] = due[n].key end
local envelopes, payloads = get_all('envelopes', keys), get_all('payloads', keys)
for n = 1, #keys do
  local event = due[n]
  local interrupted = event.state == 'running' and 1 or 0
  lease(event, ttl)
  leased[n] = { envelopes[n], payloads[n], event.token, event.attempts, interrupted }
end
return reply(leased)
