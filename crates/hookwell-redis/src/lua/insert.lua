-- ARGV, for each event: key, source, state, ttl, received, envelope, payload.
local claims = {}
local position = redis.call('INCRBY', prefix .. 'position', #ARGV / 7) - #ARGV / 7
for i = 1, #ARGV, 7 do
  local key, state, ttl = ARGV[i], ARGV[i + 2], tonumber(ARGV[i + 3])
  local event, claim = load(key), 'repeat'
  position = position + 1
  if not event then
    local leases = state == 'running' and 1 or 0
    event = {
      key = key, state = state, time = now + ttl, attempts = leases, token = leases,
      position = position, source = ARGV[i + 1], received = tonumber(ARGV[i + 4]),
      is_test = state == 'ignored', has_payload = true,
    }
    redis.call('SET', prefix .. 'payload:' .. key, ARGV[i + 6])
    redis.call('HSET', prefix .. 'envelopes', key, ARGV[i + 5])
    redis.call('ZADD', prefix .. 'order', position, key)
    save(event) -- Last, because this claims the id.
    claim = state == 'running' and 'leased' or 'new'
  elseif state == 'pending' and event.state == 'dead' then
    make_due(event)
    claim = 'new'
  elseif state == 'running' and event.state == 'running' and event.time > now then
    claim = 'busy'
  elseif state == 'running' and not is_finished(event) then
    lease(event, ttl)
    claim = 'leased'
  end
  claims[#claims + 1] = { claim, event.token, event.attempts }
end
return reply(claims)
