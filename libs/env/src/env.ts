import type { Transport } from '@caulk/bus';
import type { ClientClass, Connection, ConnectOptions, serve } from '@caulk/grpc';
import type { Clock, Scope } from '@caulk/scope';
import type { Client } from '@grpc/grpc-js';
import type { Disk } from './disk.js';

/** All that a service can touch. `caulk up` passes the real one, and the simulation its own. */
export interface Env {
  /** The service's scopes run their timers on it. */
  readonly clock: Clock;
  readonly random: Random;
  readonly disk: Disk;
  readonly programs: Programs;
  /**
   * Runs a program whose output is secret, and resolves to that output. No error quotes it.
   * At the deadline, or when `scope` closes, it is killed with all that it has started.
   */
  readonly execPlugin: (scope: Scope, call: PluginCall) => Promise<Buffer>;
  readonly sockets: Sockets;
  /** Under the bus. */
  readonly transport: Transport;
  readonly machine: Machine;
  /** Takes each line of the log, as JSON, in place of standard output. */
  readonly log?: (line: string) => void;
}

export interface Random {
  /** From 0 up to, but not including, `limit`. */
  integer(limit: number): number;
}

export interface Programs {
  /**
   * Runs a program without a shell, for 30 s by default, and resolves to the start of its output.
   * If it fails, the error has the program's own words, and its exit status as `code`.
   */
  run(scope: Scope, program: string, args: string[], timeoutMs?: number): Promise<string>;
  /**
   * Starts a program that holds something while a command of its own runs, and gives it one that
   * lasts until `scope` closes or this process dies. Resolves once that runs. If the program ends
   * before, it ends `scope`.
   */
  hold(scope: Scope, program: string, args: string[]): Promise<void>;
}

export interface PluginCall {
  program: string;
  args: readonly string[];
  /** Laid over the agent's own, which come without Caulk's settings. */
  variables: Readonly<Record<string, string>>;
  input: string;
  timeoutMs: number;
  /** Whether an error has the start of its standard error, which some plugins put secrets in. */
  quotesComplaint?: boolean;
}

export type Channel<C extends Client> = Pick<
  Connection<C>,
  'scope' | 'address' | 'connected' | 'ready' | 'disconnected' | 'call' | 'stream' | 'close'
> &
  AsyncDisposable;

/** gRPC, which is how the runtime and every plugin are reached. */
export interface Sockets {
  connect<C extends Client>(
    scope: Scope,
    clientClass: ClientClass<C>,
    address: string,
    options?: ConnectOptions,
  ): Channel<C>;
  serve: typeof serve;
  /** Whether a process is listening on a Unix socket. */
  answers(scope: Scope, path: string): Promise<boolean>;
  /** Tells one socket from the next at the same path. Undefined if there is none. */
  incarnation(path: string): string | undefined;
}

/** What the kernel does not show as a file. */
export interface Machine {
  cpuCount(): number;
  memoryBytes(): number;
  /** Each interface's addresses, in the kernel's order. */
  interfaces(): Map<string, string[]>;
  homeDirectory(): string;
}
