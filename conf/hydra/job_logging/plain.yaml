version: 1
disable_existing_loggers: false
formatters:
  bare: {format: "%(message)s"}
  dated: {format: "%(asctime)s %(levelname)s %(message)s"}
handlers:
  console: {class: logging.StreamHandler, formatter: bare, stream: "ext://sys.stderr"}
  file:
    class: logging.FileHandler
    formatter: dated
    encoding: utf-8
    errors: backslashreplace
    filename: ${hydra.runtime.output_dir}/train.log
root: {level: WARNING, handlers: [console, file]}
loggers:
  spkid_torch: {level: INFO}
