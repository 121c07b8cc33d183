-- ARGV, for each event: key, source, state, ttl, received, envelope, payload.
-- Returns the place in the batch and the claim of each event whose key was taken.
local copies, events = {}, load_all(arguments(7))
local position = redis.call('INCRBY', prefix .. 'position', #events) - #events
for n, event in ipairs(events) do
  local key, source, state, ttl, received, envelope, payload = unpack(ARGV, n * 7 - 6, n * 7)
  if event then
    local claim = 'repeat'
    if state == 'pending' and event.state == 'dead' then
      make_due(event)
      claim = 'new'
    elseif state == 'running' and event.state == 'running' and event.time > now then
      claim = 'busy'
    elseif state == 'running' and not is_finished(event) then
      lease(event, ttl)
      claim = 'leased'
    end
    copies[#copies + 1] = { n - 1, claim, event.token, event.attempts }
  else
    local leases = state == 'running' and 1 or 0
    write(stored, 'payloads', key, payload)
    write(stored, 'envelopes', key, envelope)
    write(listed, 'order', score(position + n), key)
    save({
      key = key, state = state, time = now + ttl, attempts = leases, token = leases,
      position = position + n, source = source, received = tonumber(received),
      is_test = state == 'ignored', has_payload = true,
    })
  end
end
return reply(copies)
