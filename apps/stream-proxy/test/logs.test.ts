import { appendFileSync, renameSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Wakeup } from '@caulk/scope';
import { checkLeaks, testScope } from '@caulk/scope/testing';
import { tempDir } from '@caulk/tools/lab';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { LogDecoder } from '../src/logs/decoder.js';
import { drain, follow } from '../src/logs/follow.js';
import { instanceToRead } from '../src/logs/instance.js';
import { LogFile } from '../src/logs/log-file.js';
import { logOptionsOf } from '../src/logs/options.js';

const SEEDED = { seed: 20_261_225, numRuns: 300 };
const AT = '2026-01-02T03:04:05.6Z';

function decode(chunks, options = {}) {
  const decoder = new LogDecoder(options);
  const output = chunks.map((chunk) => decoder.push(Buffer.from(chunk, 'latin1')));
  return Buffer.concat([...output, decoder.flush()]).toString('latin1');
}

function split(whole, at) {
  const offsets = [0, ...at.map((n) => n % (whole.length + 1)).sort((a, b) => a - b), whole.length];
  return offsets.slice(1).map((end, index) => whole.slice(offsets[index], end));
}

describe('the decoder', () => {
  const anyBytes = fc
    .uint8Array({ maxLength: 30 })
    .map((bytes) => Buffer.from(bytes).toString('latin1'));
  const record = fc.record({
    second: fc.integer({ min: 10, max: 59 }),
    stream: fc.constantFrom('stdout', 'stderr'),
    tags: fc.constantFrom('F', 'P', 'F:x', 'P:x'),
    text: anyBytes.map((text) => text.replaceAll('\n', '')),
  });
  const lineOf = ({ second, stream, tags, text }) =>
    `1970-01-01T00:00:${second}Z ${stream} ${tags} ${text}\n`;

  test('gives back the bytes that were written, whatever the options and the split', () => {
    const options = fc.record(
      {
        since: fc.nat(60),
        limitBytes: fc.integer({ min: 1, max: 200 }),
        stream: fc.constant('stderr'),
      },
      { requiredKeys: [] },
    );
    const property = fc.property(
      fc.array(record),
      fc.array(fc.nat()),
      options,
      (records, at, { since = 0, ...rest }) => {
        const expected = records
          .filter(({ second, stream }) => second >= since && stream === (rest.stream ?? stream))
          .map(({ tags, text }) => (tags.startsWith('F') ? `${text}\n` : text));
        const chunks = split(records.map(lineOf).join(''), at);
        const sinceNanos = BigInt(since) * 10n ** 9n;
        expect(decode(chunks, { ...rest, sinceNanos })).toBe(
          expected.join('').slice(0, rest.limitBytes),
        );
      },
    );
    fc.assert(property, SEEDED);
  });

  test('reads a damaged file the same way however it is split', () => {
    const file = fc.array(fc.oneof(record.map(lineOf), anyBytes)).map((parts) => parts.join(''));
    const property = fc.property(file, fc.array(fc.nat()), (text, at) => {
      const whole = decode([text], { timestamps: true });
      expect(decode(split(text, at), { timestamps: true })).toBe(whole);
      expect(decode([...text], { timestamps: true })).toBe(whole);
    });
    fc.assert(property, SEEDED);
  });

  test('stamps only the start of a whole line, at every pair of cuts', () => {
    const text = `${AT} stdout P caf\xc3\n${AT} stdout F \xa9\n2026-01-02T03:04:06+02:00 stderr F \n`;
    const results = new Set();
    for (let first = 0; first < text.length; first++) {
      for (let second = first; second < text.length; second++) {
        results.add(decode(split(text, [first, second]), { timestamps: true }));
      }
    }
    expect([...results]).toEqual([
      '2026-01-02T03:04:05.600000000Z caf\xc3\xa9\n2026-01-02T03:04:06.000000000+02:00 \n',
    ]);
  });

  test('skips a bad first record', () => {
    expect(decode([`\0\0\0 damaged\n${AT} stdout F good\n`])).toBe('good\n');
  });

  test('holds back an unfinished record, but no more than 64 KiB of it', () => {
    const decoder = new LogDecoder({});
    expect(decoder.push(Buffer.from(`${AT} stdout F half`))).toHaveLength(0);
    expect(decoder.push(Buffer.alloc(70_000, 'x'))).toHaveLength(70_004);
    expect(String(decoder.push(Buffer.from('end\n')))).toBe('end\n');
  });
});

describe('options', () => {
  const parse = (query) => logOptionsOf(new URLSearchParams(query), 10_000);

  test('are read as the API server reads them', () => {
    expect(
      parse('follow=&previous=FALSE&timestamps=0&tail=all&sinceSeconds=4&pretty=true'),
    ).toEqual({
      follow: true,
      previous: false,
      timestamps: false,
      sinceNanos: 6_000_000_000n,
    });
    expect(parse('tailLines=0&sinceTime=1970-01-01T00:00:01.5Z')).toMatchObject({
      tailLines: 0,
      sinceNanos: 1_500_000_000n,
    });
  });

  test.each([
    [400, 'tailLines=ten'],
    [400, 'sinceTime=yesterday'],
    [422, 'tailLines=-1'],
    [422, 'limitBytes=0'],
    [422, 'sinceSeconds=0'],
    [422, 'stream=both'],
    [422, 'sinceSeconds=1&sinceTime=2026-01-01T00:00:00Z'],
  ])('%i for %s', (status, query) => {
    expect(() => parse(query)).toThrow(expect.objectContaining({ status }));
  });
});

test('the instance to read is the current one, else the last, else a reason', () => {
  const podWith = (status) => ({
    metadata: { name: 'p' },
    status: { containerStatuses: [{ name: 'c', ...status }] },
  });
  const lastState = { terminated: { containerID: 'containerd://old' } };
  const waiting = { waiting: { reason: 'ErrImagePull' } };
  const running = podWith({ containerID: 'containerd://new', state: { running: {} }, lastState });
  expect(instanceToRead(running, 'c', false)).toBe('new');
  expect(instanceToRead(running, 'c', true)).toBe('old');
  expect(instanceToRead(podWith({ state: waiting, lastState }), 'c', false)).toBe('old');
  expect(() => instanceToRead(podWith({ state: waiting }), 'c', false)).toThrow(
    'container "c" in pod "p" is waiting to start: ErrImagePull',
  );
});

describe('files', () => {
  async function startFollower(scope) {
    const path = join(tempDir(scope), '0.log');
    writeFileSync(path, 'a\n');
    const reading = scope.child('reading');
    const leaks = checkLeaks(reading);
    const state = { text: '', exited: false, gate: undefined };
    const wakeup = new Wakeup();
    const sink = {
      write: async (bytes) => ((state.text += bytes), await state.gate, true),
      endOfFile: async () => undefined,
    };
    const done = (async () => {
      await using own = reading.child('follower');
      await follow(
        own,
        { path, first: await LogFile.open(own, path), wakeup, hasExited: () => state.exited },
        sink,
      );
    })();
    await expect.poll(() => state.text).toBe('a\n');
    const openFiles = () => JSON.stringify(reading.census()).split('"log-file"').length - 1;
    const exit = async () => {
      state.exited = true;
      wakeup.notify();
      await done.finally(leaks.verify);
      return state.text;
    };
    return { path, state, exit, openFiles };
  }

  /** Stalls the reader, and then rotates and removes the live file several times. */
  async function rotateUnderStalledReader({ path, state, openFiles }, times) {
    let release;
    state.gate = new Promise((resolve) => (release = resolve));
    appendFileSync(path, 'b\n');
    await expect.poll(() => state.text).toBe('a\nb\n');
    for (let count = 1; count <= times; count++) {
      appendFileSync(path, `end of ${count}\n`);
      rmSync(path);
      writeFileSync(path, '');
      await expect.poll(openFiles).toBe(Math.min(count + 1, 9));
    }
    release();
  }

  test('tail counts finished records, across chunks', async () => {
    await using scope = testScope();
    const path = join(tempDir(scope), '0.log');
    const lines = Array.from({ length: 300 }, (_, index) => `${String(index).repeat(200)}\n`);
    writeFileSync(path, `${lines.join('')}unfinished`);
    for (const count of [0, 1, 150, 300, 301]) {
      const file = await LogFile.open(scope, path);
      await file.seekToLast(count);
      let text = '';
      await drain(file, { write: async (bytes) => ((text += bytes), true) });
      expect(text).toBe(`${lines.slice(Math.max(0, 300 - count)).join('')}unfinished`);
    }
  });

  test('a follower drains the old file before it switches, and ends at the exit', async () => {
    await using scope = testScope();
    const { path, exit } = await startFollower(scope);
    renameSync(path, `${path}.1`);
    writeFileSync(path, 'c\n');
    appendFileSync(`${path}.1`, 'b\n');
    expect(await exit()).toBe('a\nb\nc\n');
  });

  test('a reader that is several rotations behind loses no line', async () => {
    await using scope = testScope();
    const follower = await startFollower(scope);
    await rotateUnderStalledReader(follower, 3);
    expect(await follower.exit()).toBe('a\nb\nend of 1\nend of 2\nend of 3\n');
  });

  test('a reader that is too far behind fails, and is never given a log with a hole', async () => {
    await using scope = testScope();
    const follower = await startFollower(scope);
    await rotateUnderStalledReader(follower, 9);
    await expect(follower.exit()).rejects.toThrow('more than 8 log files behind');
  });

  test('a truncated file is read from its start', async () => {
    await using scope = testScope();
    const { path, exit } = await startFollower(scope);
    truncateSync(path);
    appendFileSync(path, 'z');
    expect(await exit()).toBe('a\nz');
  });
});
