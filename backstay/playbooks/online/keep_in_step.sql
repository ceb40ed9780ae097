    BEGIN
        NEW.{spare} := {value};
    EXCEPTION WHEN data_exception OR integrity_constraint_violation OR cannot_coerce THEN
        NEW.{spare} := NULL;
    END;
