-- The user's triggers and rules that an INSERT into a table sets off, in the shape of `Trigger`.
WITH member AS {tree}
SELECT g.tgrelid::regclass::text, 'TRIGGER', g.tgname::text, g.tgenabled::text,
       g.tgtype & 3 = 3  -- BEFORE, FOR EACH ROW
FROM pg_trigger g
WHERE g.tgrelid IN (SELECT oid FROM member) AND g.tgtype & 4 <> 0 AND g.tgenabled <> 'D'
  AND NOT EXISTS (SELECT FROM pg_constraint k WHERE k.oid = g.tgconstraint AND k.contype <> 't')
UNION ALL
SELECT ev_class::regclass::text, 'RULE', rulename::text, ev_enabled::text, is_instead
FROM pg_rewrite
WHERE ev_class IN (SELECT oid FROM member) AND ev_type = '3' AND ev_enabled <> 'D'
ORDER BY 1, 2, 3
