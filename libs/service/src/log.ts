import { printable } from '@caulk/pod-spec';
import { type Logger, pino } from 'pino';
import type { Config } from './settings/index.js';

export type { Logger };

/** What may wait for a slow reader. Past this, lines are dropped and counted. */
const MAX_QUEUED_BYTES = 1024 * 1024;

let dropped = 0;
let format: Config['loggingFormat'];
let sink: NodeJS.WriteStream | undefined;

/** For all that this process logs from now on. */
export function setLogFormat(wanted: Config['loggingFormat']): void {
  format = wanted;
}

/** JSON lines on standard output, or plain lines where that is a terminal. */
export function createLog(
  service: string,
  { logLevel }: Pick<Config, 'logLevel'>,
  write = writeLogLine,
): Logger {
  return pino(
    {
      level: logLevel,
      base: { service },
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (level) => ({ level }) },
    },
    { write: (line) => write(line.trimEnd()) },
  );
}

/** Takes a line of JSON. It never waits for the reader. */
export function writeLogLine(line: string): void {
  const stdout = (sink ??= withoutBlocking(process.stdout));
  if (dropped === 0 && stdout.writableLength < MAX_QUEUED_BYTES) {
    const asText = format ? format === 'text' : stdout.isTTY;
    stdout.write(asText ? readableLine(line) : `${printable(line)}\n`);
  } else if (dropped++ === 0) {
    stdout.once('drain', reportDropped);
  }
}

function reportDropped(): void {
  const lines = dropped;
  dropped = 0;
  createLog('caulk', { logLevel: 'warn' }).warn(
    { lines },
    "the log's reader was too slow, and lines were dropped",
  );
}

/** Node blocks on a terminal, where Ctrl-S would then stop the agent. It has no public switch. */
function withoutBlocking(stream: NodeJS.WriteStream): NodeJS.WriteStream {
  const { _handle: handle } = stream as { _handle?: { setBlocking(blocking: boolean): void } };
  handle?.setBlocking(false);
  return stream;
}

export function readableLine(line: string): string {
  const { time, level, service, msg, ...fields } = JSON.parse(line) as Record<string, unknown>;
  const pairs = Object.entries(fields).map(([key, value]) => {
    const shown = key === 'err' ? (value as Partial<Error> | null)?.message : value;
    return `${key}=${typeof shown === 'string' && /^\S+$/.test(shown) ? shown : JSON.stringify(shown)}`;
  });
  const head = [String(time).slice(11, 19), String(level).padEnd(5), String(service).padEnd(14)];
  return `${printable([...head, typeof msg === 'string' ? msg : '', ...pairs].join(' '))}\n`;
}
