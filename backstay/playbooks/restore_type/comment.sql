COMMENT ON {object} IS {text}
