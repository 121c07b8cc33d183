-- When a source's oldest pending event arrived. It has had a lease, or else it is among the first due.
local function oldest(source)
  local keys = redis.call('ZRANGE', prefix .. 'again:' .. source, 0, 0)
  for _, member in ipairs(redis.call('ZRANGE', prefix .. 'due:' .. source, 0, 499)) do
    keys[#keys + 1] = member:sub(9)
  end
  local events, earliest = load_all(keys), false
  for _, event in ipairs(events) do
    if event and event.state == 'pending' then earliest = math.min(earliest or event.received, event.received) end
  end
  -- If hundreds of expired leases hide it, the first of those has waited longer still.
  return earliest or events[1] and events[1].received or false
end

local totals, counts = redis.call('HGETALL', prefix .. 'counts'), {}
for i = 1, #totals, 2 do
  local state, source = totals[i]:match('^(%a+) (.*)$')
  local events = tonumber(totals[i + 1])
  if events > 0 then counts[#counts + 1] = { source, state, events, state == 'pending' and oldest(source) } end
end
return counts
