    BEGIN
        NEW.{spare} := {value};
    EXCEPTION WHEN OTHERS THEN
        NEW.{spare} := NULL;
    END;
