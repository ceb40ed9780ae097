CREATE VIEW {view}{options} AS {definition}
