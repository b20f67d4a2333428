import { printable } from '@caulk/pod-spec';
import { type Logger, pino } from 'pino';
import type { Config } from './settings/index.js';

export type { Logger };

/** JSON lines on standard output, or plain lines where that is a terminal. */
export function createLog(service: string, { logLevel }: Pick<Config, 'logLevel'>): Logger {
  const { stdout } = process;
  return pino(
    {
      level: logLevel,
      base: { service },
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (level) => ({ level }) },
    },
    { write: (line) => stdout.write(stdout.isTTY ? readableLine(line) : line) },
  );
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
