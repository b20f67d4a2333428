import { ProtocolError } from '../ending.js';

const MAX_RESIZE_BYTES = 1024;

/** Which streams a command has. With a terminal there is no separate stderr. */
export interface CommandStreams {
  stdin: boolean;
  stdout: boolean;
  stderr: boolean;
  tty: boolean;
}

export type Output = 'stdout' | 'stderr';

export interface TerminalSize {
  width: number;
  height: number;
}

/** How a command ended: by itself with a code, or in a way that has none. */
export type CommandResult = { exitCode: number } | { failure: string };

/** What goes on the error stream: a Status from v4 on, and before that text, or none for success. */
export function encodeResult(result: CommandResult, asStatus: boolean): Buffer {
  const status = statusOf(result);
  return Buffer.from(
    asStatus ? JSON.stringify({ metadata: {}, ...status }) : (status.message ?? ''),
  );
}

function statusOf(result: CommandResult): { message?: string; [field: string]: unknown } {
  if ('failure' in result) {
    const message = result.failure || 'the command failed';
    return { status: 'Failure', message, reason: 'InternalError', code: 500 };
  }
  if (result.exitCode === 0) return { status: 'Success' };
  return {
    status: 'Failure',
    message: `command terminated with non-zero exit code: exit code ${result.exitCode}`,
    reason: 'NonZeroExitCode',
    details: { causes: [{ reason: 'ExitCode', message: String(result.exitCode) }] },
  };
}

/** Undefined unless `text` is one whole Status. */
export function decodeResult(text: string): CommandResult | undefined {
  const { status, message, details } = parseObject(text) ?? {};
  if (status === 'Success') return { exitCode: 0 };
  if (status !== 'Failure') return undefined;
  const { causes } = Object(details) as { causes?: unknown };
  for (const cause of Array.isArray(causes) ? causes : []) {
    const { reason, message: code } = Object(cause) as Record<string, unknown>;
    const exitCode = Number(code);
    if (reason === 'ExitCode' && Number.isInteger(exitCode) && exitCode > 0 && exitCode < 256) {
      return { exitCode };
    }
  }
  return { failure: typeof message === 'string' ? message : '' };
}

export function encodeResize({ width, height }: TerminalSize): Buffer {
  return Buffer.from(`{"Width":${width},"Height":${height}}\n`);
}

/** Reads terminal sizes: JSON objects back to back, split anywhere. */
export class ResizeParser {
  #pending = '';

  push(bytes: Buffer): TerminalSize[] {
    const texts = (this.#pending + bytes.toString('latin1')).split('}');
    if (texts.some((text) => text.length > MAX_RESIZE_BYTES)) {
      throw new ProtocolError(`a resize message is over the limit of ${MAX_RESIZE_BYTES} bytes`);
    }
    this.#pending = texts.pop() ?? '';
    return texts.map((text) => parseSize(`${text}}`));
  }
}

function parseSize(text: string): TerminalSize {
  const fields = parseObject(text.toLowerCase());
  const { width = 0, height = 0 } = fields ?? {};
  if (fields && isDimension(width) && isDimension(height)) return { width, height };
  throw new ProtocolError('a resize message must look like {"Width":80,"Height":24}');
}

function isDimension(value: unknown): value is number {
  return typeof value === 'number' && Number.isInteger(value) && value >= 0 && value <= 0xffff;
}

function parseObject(text: string): Record<string, unknown> | undefined {
  try {
    return Object(JSON.parse(text)) as Record<string, unknown>;
  } catch {
    return undefined;
  }
}
