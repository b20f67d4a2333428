import { EventEmitter } from 'node:events';
import type { TransportMessage } from '@caulk/bus';
import { SeededRandom } from '../random.js';
import { Scheduler } from '../scheduler.js';
import { Trace } from '../trace.js';
import { Broker } from './broker.js';
import { FileSystem } from './file-system.js';
import type { CallFault, CallInfo } from './grpc-call.js';
import type { Listener } from './grpc-server.js';
import type { Inode } from './inode.js';
import { install, mountKernelFiles } from './machine.js';
import { Process } from './process.js';

const FIRST_DAY = Date.UTC(2030, 0, 1);

export interface LogLine {
  level: string;
  service: string;
  msg?: string;
  [field: string]: unknown;
}

interface KernelEvents {
  log: [line: LogLine];
  /** It would have ended a real process. */
  uncaught: [who: string, error: unknown];
  deletedThroughMount: [path: string, mountPoint: string];
  /** A thread of the pool that all pods share went to a file server. */
  sharedThreadRisked: [who: string, path: string];
  /** The client has sent it, though the server may read it much later. */
  called: [call: CallInfo];
  /** A fault has met a call. */
  callFaulted: [call: CallInfo, fault: CallFault];
  /** A file has lost its name, by a removal or by a rename over it. */
  unlinked: [path: string, inode: Inode];
  written: [path: string, inode: Inode];
  published: [message: TransportMessage];
  clockStepped: [];
  poweredOff: [];
}

/** The simulated machine: all that its processes share. */
export class Kernel {
  readonly scheduler = new Scheduler();
  readonly events = new EventEmitter<KernelEvents>();
  readonly random: SeededRandom;
  readonly trace: Trace;
  readonly files: FileSystem;
  readonly broker: Broker;
  /** By the inode of their socket file. */
  readonly listeners = new Map<number, Listener>();
  /** Each may choose a fault for a gRPC call. */
  readonly callFaults = new Set<(call: CallInfo) => CallFault | undefined>();
  readonly processes = new Set<Process>();
  /** The usual time of half a file operation. */
  diskLatencyMs = 0.1;
  #clockOffset = FIRST_DAY;

  constructor(seed: number, detailed = false) {
    this.random = new SeededRandom(seed);
    this.trace = new Trace(this.scheduler, detailed);
    this.files = new FileSystem(this);
    this.broker = new Broker(this);
    install(this.files);
    mountKernelFiles(this);
  }

  get wallTime(): number {
    return Math.floor(this.#clockOffset + this.scheduler.now);
  }

  stepClock(byMs: number): void {
    this.#clockOffset += byMs;
    this.events.emit('clockStepped');
  }

  spawn(name: string): Process {
    const process = new Process(this, name);
    this.processes.add(process);
    process.onDeath(() => this.processes.delete(process));
    return process;
  }

  /** Every process dies, every mount goes, and what was not synced may be lost. */
  cutPower(): void {
    this.events.emit('poweredOff');
    for (const process of [...this.processes]) process.kill();
    this.files.cutPower();
    mountKernelFiles(this);
  }
}
