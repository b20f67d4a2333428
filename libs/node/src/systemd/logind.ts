import { connect } from 'node:net';
import { dirname } from 'node:path';
import { type Env, onHost } from '@caulk/env';
import { NO_DEADLINE, ownSocket, type Scope, Wakeup } from '@caulk/scope';
import { nodePrograms } from '../programs.js';
import {
  type Call,
  encodeCall,
  errorOf,
  type Message,
  messagesAfterSending,
} from './connection.js';

const SYSTEM_BUS = '/run/dbus/system_bus_socket';
/** The kubelet's name for it, so that a move in either direction leaves one file. */
const DROP_IN = '/etc/systemd/logind.conf.d/99-kubelet.conf';
const TIMEOUT_MS = 10_000;
const RELOAD = { tries: 10, pauseMs: 100 };
const SIGHUP = 1;
const MANAGER = 'org.freedesktop.login1.Manager';
const BUS = {
  destination: 'org.freedesktop.DBus',
  path: '/org/freedesktop/DBus',
  interface: 'org.freedesktop.DBus',
};

/** One connection to logind, over the system bus. It makes one call at a time. */
export class Logind {
  /** Whether logind has announced a shutdown, and has not called it off. */
  shuttingDown = false;
  readonly #scope: Scope;
  readonly #env: Env;
  readonly #hostRoot: string;
  readonly #replied = new Wakeup();
  #send: (call: Buffer) => void = () => undefined;
  #reply: Message | undefined;
  #serial = 1;

  constructor(scope: Scope, env: Env, hostRoot: string) {
    this.#scope = scope;
    this.#env = env;
    this.#hostRoot = hostRoot;
  }

  /** The scope ends, with the cause, when the connection does. */
  async open(onChange: () => void): Promise<void> {
    const scope = this.#scope;
    const socket = ownSocket(
      scope,
      connect(await onHost(this.#env.disk, this.#hostRoot, SYSTEM_BUS)),
    );
    this.#send = (call) => socket.write(call);
    const hello = encodeCall(this.#serial, { ...BUS, member: 'Hello' });
    const listen = async (): Promise<never> => {
      for await (const message of messagesAfterSending(socket, hello)) {
        const { kind, name, isAddressed, values } = message;
        if (kind === 'reply' || kind === 'error') {
          this.#reply = message;
          this.#replied.notify();
        }
        // Any user may address a signal to this connection. Only logind's broadcast passes the match.
        if (kind !== 'signal' || name !== 'PrepareForShutdown' || isAddressed) continue;
        this.shuttingDown = values[0] === true;
        onChange();
      }
      throw new Error('the system bus closed the connection');
    };
    scope.task('system-bus', '', (task) =>
      task.wait(listen(), NO_DEADLINE).catch((error: unknown) => scope.end(error)),
    );
    await this.#answer();
    const rule = `type='signal',sender='org.freedesktop.login1',interface='${MANAGER}',member='PrepareForShutdown'`;
    await this.#call({ ...BUS, member: 'AddMatch', signature: 's', body: [rule] });
    const preparing = (await this.#property('PreparingForShutdown')) === 1;
    this.shuttingDown ||= preparing;
  }

  /** How long logind lets a lock delay a shutdown. */
  async delayMs(): Promise<number> {
    return (await this.#property('InhibitDelayMaxUSec')) / 1000;
  }

  /** Another drop-in may win, so `delayMs` has the outcome. */
  async raiseDelay(wantedMs: number): Promise<void> {
    const { disk } = this.#env;
    const path = await onHost(disk, this.#hostRoot, DROP_IN);
    await disk.makeDirectory(dirname(path));
    await disk.replace(path, `[Login]\nInhibitDelayMaxSec=${Math.ceil(wantedMs / 1000)}\n`, 0o644);
    await this.#call({
      destination: 'org.freedesktop.systemd1',
      path: '/org/freedesktop/systemd1',
      interface: 'org.freedesktop.systemd1.Manager',
      member: 'KillUnit',
      signature: 'ssi',
      body: ['systemd-logind.service', 'all', SIGHUP],
    });
    for (let tries = 0; tries < RELOAD.tries && (await this.delayMs()) < wantedMs; tries++)
      await this.#scope.sleep(RELOAD.pauseMs);
  }

  /** The lock is a descriptor, which Node cannot receive, so a child holds it while `owner` lasts. */
  inhibit(owner: Scope): Promise<void> {
    return nodePrograms(this.#env.programs, this.#hostRoot, 'chroot').hold(
      owner,
      'systemd-inhibit',
      [
        '--what=shutdown',
        '--mode=delay',
        '--who=kubelet',
        '--why=Caulk needs time to stop the pods',
      ],
    );
  }

  async #property(name: string): Promise<number> {
    const [variant] = await this.#call({
      destination: 'org.freedesktop.login1',
      path: '/org/freedesktop/login1',
      interface: 'org.freedesktop.DBus.Properties',
      member: 'Get',
      signature: 'ss',
      body: [MANAGER, name],
    });
    const [, [value]] = variant as [unknown, unknown[]];
    return Number(value);
  }

  #call(call: Call): Promise<Message['values']> {
    this.#send(encodeCall(++this.#serial, call));
    return this.#answer();
  }

  async #answer(): Promise<Message['values']> {
    const reply = (await this.#replied.wait(this.#scope, TIMEOUT_MS)) && this.#reply;
    // A late answer would be taken for the next call's.
    if (!reply) this.#scope.end(new Error('the system bus does not answer'));
    this.#scope.throwIfAborted();
    if (!reply) throw new Error('the system bus does not answer');
    if (reply.kind === 'error') throw errorOf(reply);
    return reply.values;
  }
}
