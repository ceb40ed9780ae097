GRANT {privilege} ON {view} TO {grantee}
