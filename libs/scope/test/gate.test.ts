import { expect, test } from 'vitest';
import { Gate } from '../src/index.js';
import { testScope } from '../src/testing.js';

test('turns come in order, and a waiter that leaves takes none with it', async () => {
  await using scope = testScope();
  const gate = new Gate(2);
  const entered = [];
  const owners = [0, 1, 2, 3, 4].map((index) => {
    const owner = scope.child('work');
    gate.enter(owner).then(
      () => entered.push(index),
      () => entered.push(`${index} left`),
    );
    return owner;
  });
  await expect.poll(() => entered).toEqual([0, 1]);
  await owners[2].close();
  await owners[0].close();
  await expect.poll(() => entered).toEqual([0, 1, '2 left', 3]);
});
