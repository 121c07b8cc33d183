-- ARGV: source, most requests, most bytes, age, and for each refusal: state, size, arrival, facts and
-- request. Returns how many were dropped, with those that there was no room for.
local source, max_requests, max_bytes = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local total, dropped = tonumber(get('refusal_counts', 'bytes ' .. source) or 0), 0

-- A full server refuses events, and unverified requests must not be able to fill it. So a source's refusals take at
-- most a tenth of its memory, and stop growing when three quarters are in use.
local info = redis.pcall('INFO', 'memory')
local memory = type(info) == 'string' and tonumber(info:match('\nmaxmemory:(%d+)')) or 0
if memory > 0 then
  local room = math.max(memory * 0.75 - info:match('used_memory:(%d+)'), 0)
  max_bytes = math.min(max_bytes, memory / 10, total + room)
end

for i = 5, #ARGV, 5 do
  local state, size, received, facts, request = unpack(ARGV, i, i + 4)
  if tonumber(size) > max_bytes then
    dropped = dropped + 1
  else
    local position = string.format('%.0f', redis.call('INCR', prefix .. 'refusal_position'))
    redis.call('ZADD', prefix .. 'refusal_ends', score(now + ARGV[4]), position)
    size = tonumber(size)
    save_refusal(position, { source = source, state = state, size = size, received = received, facts = facts })
    count_refusal(state, source, 1)
    count_refusal('bytes', source, size)
    redis.call('HSET', prefix .. 'refused_requests', position, request)
    redis.call('ZADD', prefix .. 'refused:' .. source, position, position)
    if state == 'unread' then redis.call('ZADD', prefix .. 'unread:' .. source, position, position) end
    total = total + size
  end
end

local extra = redis.call('ZCARD', prefix .. 'refused:' .. source) - max_requests
for _, set in ipairs({ 'unread:', 'refused:' }) do
  while extra > 0 or total > max_bytes do
    local oldest = redis.call('ZPOPMIN', prefix .. set .. source)[1]
    if not oldest then break end
    extra, total, dropped = extra - 1, total - (drop_refusal(oldest) or 0), dropped + 1
  end
end
return dropped
