import click


@click.command("worker")
def run_worker() -> None:
    """Run training and activation jobs in a process separate from the service.

    It needs the service's TIMBRE_DATABASE_URL and TIMBRE_ENCRYPTION_KEY, or with SQLite its TIMBRE_DATA_DIR. Start
    the service with --no-jobs so that only workers run jobs. On SIGINT or SIGTERM, it requeues its running jobs.
    """
    import logging
    import signal
    import threading

    from timbre.logs import configure_logging
    from timbre.services.container import open_services
    from timbre.settings import load_settings
    from timbre.worker.supervisor import create_supervisor

    configure_logging()
    supervisor, stop_event = create_supervisor(open_services(load_settings(), create=False)), threading.Event()
    # A separate thread waits: a signal handler that sets an event can deadlock the thread that is waiting for it.
    thread = threading.Thread(target=supervisor.supervise_jobs, args=(stop_event,))
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *_: stop_event.set())
    logging.getLogger(__name__).info("Waiting for jobs")
    thread.start()
    thread.join()
