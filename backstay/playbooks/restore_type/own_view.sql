ALTER VIEW {view} OWNER TO {owner}
