-- ARGV: reports.
return reply(settle(1, #ARGV))
