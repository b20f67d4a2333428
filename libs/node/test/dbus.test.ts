import { expect, test } from 'vitest';
import { encodeCall, messageDecoder } from '../src/systemd/connection.js';

const call = (member: string): Buffer =>
  encodeCall(1, {
    destination: 'a.b',
    path: '/',
    interface: 'a.b',
    member,
    signature: 'u',
    body: [7],
  });

test('a message with a type that cannot be read costs none of the others, however they are cut', () => {
  const withDescriptor = call('Odd');
  withDescriptor.write('h', withDescriptor.lastIndexOf('\x01u\0') + 1);
  const bytes = Buffer.concat([call('First'), withDescriptor, withDescriptor, call('Last')]);
  const expected = ['First', 'Last'].map((name) => ({ name, values: [7] }));
  expect(messageDecoder()(bytes)).toMatchObject(expected);
  const decode = messageDecoder();
  expect([...bytes].flatMap((byte) => decode(Buffer.of(byte)))).toMatchObject(expected);
});

test('a message of more than 1 MiB ends the connection', () => {
  const start = call('Large');
  start.writeUInt32LE(2 ** 26, 4);
  expect(() => messageDecoder()(Buffer.concat([start, Buffer.alloc(2 ** 21)]))).toThrow('1 MiB');
});
