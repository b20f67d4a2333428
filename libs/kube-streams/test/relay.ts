import { checkLeaks } from '@caulk/scope/testing';
import { expect } from 'vitest';
import { acceptCommand, relayCommand } from '../src/index.js';
import { channelClient, serveUpgrades, spdyClient } from './peers.js';

export const V4 = 'v4.channel.k8s.io';
export const V5 = 'v5.channel.k8s.io';
export const PIPES = { stdin: true, stdout: true, stderr: true, tty: false };
export const TERMINAL = { stdin: true, stdout: true, stderr: false, tty: true };
export const MIB = 1024 * 1024;

/** A relay in front of a runtime whose commands the test plays, faults included. */
export async function startRelay(scope, { streams = PIPES, ...options } = {}) {
  const commands = [];
  const clients = [];
  const runtime = await serveUpgrades(scope, async (task, upgrade) => {
    const client = await acceptCommand(task, upgrade, options.runtimeStreams ?? streams);
    const command = {
      client,
      socket: upgrade.socket,
      input: '',
      sawEof: false,
      sizes: [],
      drain: () => undefined,
    };
    client.listen({
      stdin: (bytes) => (command.input += bytes),
      stdinEnd: () => (command.sawEof = true),
      resize: (size) => command.sizes.push(size),
      drain: () => command.drain(),
    });
    commands.push(command);
    await client.ended;
  });
  const relay = await serveUpgrades(scope, (task, upgrade) =>
    relayCommand(task, upgrade, { streams, locate: async () => runtime.url, ...options }),
  );
  const leaks = checkLeaks(relay.scope);
  return {
    relay,
    runtime,
    port: relay.port,
    async connect(transport, ...args) {
      clients.push(await CLIENTS[transport](scope, relay.port, ...args));
      return clients.at(-1);
    },
    async command(index = 0) {
      await expect.poll(() => commands[index]).toBeDefined();
      return commands[index];
    },
    /** How the relay ended, once both of its connections have closed and it holds nothing. */
    async outcome() {
      await expect.poll(() => relay.results).toHaveLength(1);
      await expect.poll(() => relay.open() + runtime.open()).toBe(0);
      // A stalled test client has a timer of its own, until it reads the close.
      for (const client of clients.splice(0)) client.read();
      if (!relay.scope.aborted) await leaks.verify();
      return relay.results[0];
    },
  };
}

/** Writes output for as long as it is taken, up to `total` bytes, and then exits. */
export function flood(command, total = Infinity) {
  const progress = { sent: 0 };
  const chunk = Buffer.alloc(32 * 1024, 'x');
  let gone = false;
  void command.client.ended.then(() => (gone = true));
  command.drain = () => {
    for (let room = true; room && !gone && progress.sent < total; progress.sent += chunk.length) {
      room = command.client.write('stdout', chunk);
      if (command.socket.writableEnded || command.socket.destroyed) return;
    }
    if (progress.sent >= total) void command.client.finish({ exitCode: 0 });
  };
  command.drain();
  return progress;
}

export const CLIENTS = {
  async websocket(scope, port, protocol = V5, options = {}) {
    const client = await channelClient(scope, port, protocol, options);
    return {
      ...client,
      write: (bytes) => client.send(0, bytes),
      stdout: () => client.text(1),
      stderr: () => client.text(2),
      error: () => client.text(3),
      stall: () => client.webSocket.pause(),
      read: () => client.webSocket.resume(),
    };
  },
  async spdy(scope, port, protocol = V4, types = ['error', 'stdin', 'stdout', 'stderr']) {
    const client = await spdyClient(scope, port, protocol);
    const streams = Object.fromEntries(
      types.map((streamtype) => [streamtype, client.open({ streamtype })]),
    );
    return {
      ...client,
      streams,
      write: (bytes) => streams.stdin.write(Buffer.from(bytes)),
      stdout: () => streams.stdout.text,
      stderr: () => streams.stderr.text,
      error: () => streams.error.text,
      stall: () => client.socket.pause(),
      read: () => client.socket.resume(),
    };
  },
};
