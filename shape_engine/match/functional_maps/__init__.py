"""Functional maps: conversion, fitting and regularization."""
