"""The datagram side of the SPI, driven without a system."""

import errno
import os
import select
import socket
import sys

import pytest

from reactor.transport import choose_transport


class Driver:
    """A handler, and the handle of each socket that is registered with it."""

    def __init__(self, transport):
        self.handler = choose_transport(transport).open_io_handler()
        self.submit = getattr(self.handler, "submit", lambda: None)
        self.watched, self.registrations = [], []
        self.datagrams, self.events = [], []
        if hasattr(self.handler, "start_batching"):
            self.handler.start_batching(lambda: None)
        self.handler.start(self.watched.append)

    def open(self, host="127.0.0.1", peer=None):
        sock = udp(host)
        sock.setblocking(False)
        if peer:
            sock.connect(peer)
        self.registrations.append(self.handler.register_datagram(sock, self))
        self.registrations[-1].read(True)
        return self.registrations[-1], sock.getsockname()

    def is_woken(self, seconds):
        self.submit()
        return bool(select.select(self.watched, [], [], seconds)[0])

    def until(self, condition):
        while self.submit() or not condition():
            assert self.is_woken(5) or condition()
            self.handler.poll()

    def comes_to_rest(self):
        for _ in range(3):
            self.submit()
            self.handler.poll()
        return not self.is_woken(0)

    def received(self, datagrams):
        self.datagrams += datagrams

    def failed(self, error):
        self.events.append(error.errno)

    def closed(self):
        self.events.append("closed")


def udp(host="127.0.0.1"):
    sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 17)  # macOS refuses a larger one
    sock.settimeout(5)
    sock.bind((host, 0))
    return sock


@pytest.fixture
def driver(transport):
    driver = Driver(transport)
    yield driver
    for registration in driver.registrations:
        registration.close()
    driver.handler.close()
    assert driver.events.count("closed") == len(driver.registrations)


@pytest.mark.parametrize(("host", "largest"), [("127.0.0.1", 65507), ("::1", 65527)])
def test_datagrams_come_and_go_whole(driver, host, largest):
    registration, address = driver.open(host)
    sent = [b"", os.urandom(largest), b"x", b""]
    with udp(host) as peer:
        for data in sent:
            peer.sendto(data, address)
        driver.until(lambda: len(driver.datagrams) == 4)
        assert driver.datagrams == [(data, peer.getsockname()) for data in sent]
        assert registration.send(driver.datagrams) == 4
        assert [peer.recvfrom(1 << 16) for _ in sent] == [(data, address) for data in sent]


def test_more_peers_than_any_cache_holds_each_get_their_own_answer(driver):
    registration, address = driver.open()
    for number in range(1500):
        with udp() as peer:
            peer.sendto(b"%d" % number, address)
            driver.until(lambda: driver.datagrams)
            assert driver.datagrams[0][1] == peer.getsockname()
            assert registration.send([driver.datagrams.pop()]) == 1
            assert peer.recv(10) == b"%d" % number


@pytest.mark.parametrize("bad", ["size", "port", "family"])
def test_a_bad_datagram_fails_only_when_it_is_first(driver, bad):
    registration, address = driver.open()
    good = (b"good", address)
    datagram = {
        "size": (bytes(70000), address),
        "port": (b"", (address[0], 70000)),
        "family": (b"", ("::1", address[1])),
    }[bad]
    assert registration.send([good, datagram, good]) == 1
    with pytest.raises((OSError, OverflowError)):
        registration.send([datagram, good])
    assert registration.send([good]) == 1
    driver.until(lambda: len(driver.datagrams) == 2)


@pytest.mark.parametrize("paused", [False, True])
def test_a_refusal_is_reported_once_and_reading_goes_on(driver, transport, paused):
    with udp() as gone:
        vacant = gone.getsockname()
    registration, address = driver.open(peer=vacant)
    registration.read(not paused)
    assert registration.send([(b"anyone?", None)]) == 1
    assert driver.comes_to_rest() or sys.platform != "linux"
    if transport == "nio":
        registration.read(True)
    driver.until(lambda: driver.events)
    registration.read(True)
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.bind(vacant)
        peer.sendto(b"here", address)
        driver.until(lambda: driver.datagrams)
    assert (driver.events, driver.datagrams) == ([errno.ECONNREFUSED], [(b"here", vacant)])


def test_a_pause_keeps_datagrams_in_the_socket(driver):
    registration, address = driver.open()
    registration.read(False)
    sent = [(b"%d" % number, address) for number in range(100)]
    assert registration.send(sent[:50]) == registration.send(sent[50:]) == 50
    assert driver.comes_to_rest()
    assert driver.datagrams == []
    registration.read(True)
    driver.until(lambda: driver.datagrams == sent)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a full queue is an error")
def test_a_full_socket_says_when_it_has_room(driver):
    near, far = socket.socketpair(type=socket.SOCK_DGRAM)  # UDP on loopback is never full
    near.setblocking(False)
    driver.writable = lambda: driver.events.append("writable")
    driver.registrations.append(driver.handler.register_datagram(near, driver))
    sent = sum(iter(lambda: driver.registrations[0].send([(b"x", None)] * 64), 0))
    with far:
        assert driver.comes_to_rest()
        assert driver.events == []
        assert [far.recv(9) for _ in range(sent)] == [b"x"] * sent
        driver.until(lambda: driver.events)
        assert driver.comes_to_rest()
    assert driver.events == ["writable"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it is ECONNREFUSED")
def test_a_full_unix_backlog_is_an_error(driver):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("")
        listener.listen(0)
        for _ in range(2):
            sock = socket.socket(socket.AF_UNIX)
            sock.setblocking(False)
            driver.registrations.append(driver.handler.register(sock, driver))
        driver.connected = lambda: driver.events.append("connected")
        driver.registrations[0].connect(listener.getsockname())
        driver.until(lambda: driver.events == ["connected"])
        with pytest.raises(BlockingIOError):
            driver.registrations[1].connect(listener.getsockname())
