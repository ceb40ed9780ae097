"""DataHub's own command line, without its check for a newer release, which has no switch."""

if __name__ == "__main__":
    import backstay.tools.datahub  # noqa: F401  (turns telemetry off)

    # isort: split
    from datahub.entrypoints import main
    from datahub.upgrade import upgrade

    upgrade.check_upgrade_post = lambda main_method_runtime, graph=None: None
    main()  # type: ignore[no-untyped-call]
